"""A kernel that comes with its own arguments, from `tune_kernel` or a T1 file.

call            What both of those are read into.
family          Its family.
operation       Its operation: the arrays as tensors, and what the outputs are compared with.
job             Its job.
default_run     Runs its default config once, before tuning.
argument_types  Checks its arguments against the kernel's parameters.
t1              Reads a T1 file.
t1_fields       The JSON objects of a T1 file.
t1_arrays       Makes the arguments that a T1 file describes.
value_lists     The lists of values that a T1 file spells in Python.
"""
