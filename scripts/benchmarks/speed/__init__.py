"""`scripts/benchmark speed`. Each peer library is a module that defines `trainer(job)`."""
