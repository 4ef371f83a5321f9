"""Checks a conversion, by running the source model and the NNEF file on the same inputs.

Terms:

- The *reference* is the model whose answers count as correct: an ONNX model in onnxruntime
  (`onnx_reference`), or another NNEF file (`nnef_reference`). `steps` lists its nodes.
- The *runtime* runs the checked file: tract, Khronos's executor or `Model.run` (`runtimes`). These
  and onnxruntime are *consumers*. They can abort or hang, so each runs in a `child` process.
- A *sample* has an array for each input (`inputs/`), and a *case* is a sample with the reference's
  answer (`cases`). An *edge case* has unusual sizes or values. The file may reject one with an
  error, but must not abort or give another answer.
- An output's *sensitivity* is how far the reference's own answer moves under rounding errors.

`run` collects the cases in a `comparison`, which runs the file and compares each output: by a
`tolerance`, by its `sensitivity` if it is past that, or by its `randomness`. `diagnosis` turns the
result into a `report`. After a failure it finds the first wrong node (`locate`) and the optimizer
pass to blame (`bisect`). `rounding` and `pulsing` add steps for files with rounded weights and for
streaming files.

`stored` makes the reference for `nnef-io pack --check`. Two other jobs build on this machinery.
`probe` tries a file in a consumer for `nnef-io info`, and `reduce/` shrinks a model that fails.
"""
