"""The back end for the tract runtime.

It *legalizes* a graph: rules rewrite it until tract loads every node and computes it correctly.
Each rule belongs to a *stage*, and the first paragraph of its docstring is printed in graph.nnef. A
*native form* calls one of tract's own operations, a *substitute* builds one that an older release
lacks, and a *workaround* avoids a defect. A *barrier* is a no-op that stops tract's optimizer. To
*pulse* a model is to run it on a few frames of a signal at each call.

Start with `stages.py`, which orders the stages, and `target.py`, which collects their rules.

| Files | Job |
|---|---|
| `operations`, `releases` | the operations that only tract has, and the release that added each |
| `native`, `recurrent`, `stateful` | choose between tract's own operations and fragments |
| `dtypes`, `expansions`, `substitutes` | build the dtypes and operations that tract lacks |
| `weights`, `q4` | keep large weights small in memory |
| `narrow`, `quantized` | compute f16 and quantized layers in f32 |
| `data_sizes` | compute data-dependent sizes as tensors |
| `guards/`, `dynamic_slices` | raise an error at run time where tract would abort |
| `nan/` | keep NaN from becoming an ordinary number |
| `workarounds/`, `sensitivity` | avoid tract's defects, and find where a last bit matters |
| `streaming/`, `speed/` | let tract run a model on chunks of a signal, and on its fast kernels |
| `output_names`, `printer`, `sizes` | name the outputs, and write the legal graph as text |
"""
