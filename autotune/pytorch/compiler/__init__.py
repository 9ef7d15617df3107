"""The `torch.compile` backend. It rewrites the ATen graphs that Inductor is about to compile.

nodes        What a graph's nodes hold, and which of them only reshape or widen a value.
activations  Recognises an activation by what it computes.
norms        Recognises RMSNorm.
scaled       The scales of a float8 matmul.
products     A matmul with its bias.
masks        Moves masks of rows from between a grouped matmul and its steps.
site         Products with the steps around them, as one launch could compute them.
epilogues    Finds the steps that follow a product.
merging      Which products that share an input become one site.
sites        Finds a graph's sites.
selection    Which sites are taken.
operators    What a taken site calls.
rewrite      Puts our operator in a site's place.
backend      The entry point.
inductor     Every private name of PyTorch's that all this needs.
recording    Which problems a model runs, for `tuning` and `explain`.
chains       Which kernels run around a problem while it is tuned.
"""
