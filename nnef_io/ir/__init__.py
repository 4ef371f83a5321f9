"""The intermediate representation: one graph of tensor operations that belongs to no file format.

- A `Value` is a tensor, a `Node` applies an operation to values, and a `Graph` lists nodes in the
  order in which they run (`graph`). A *body* is the graph inside a loop or a fragment.
- An `Op` is an operation with its attributes (`op`); the operations themselves are in
  `nnef_io.ops`. A *primitive* has its own numpy kernel, and a *composite* is defined by other
  operations (`composite`).
- Every value has a `TensorType` (`types`), whose dimensions may be expressions of *symbols* such
  as the batch size (`dims`).
- A `Builder` adds nodes (`builder`). It infers their types, folds small constants, and follows the
  elements of small integer tensors, so that a computed shape is known (`symbolic_values`).
- A *rule* replaces one node by others (`rules`), and a *sweep* applies a list of rules to a whole
  graph (`rewrite`). `report` collects what the rules did or refused, `lineage` follows the values
  from sweep to sweep, and `remedies` builds the options that a refusal advises.
"""
