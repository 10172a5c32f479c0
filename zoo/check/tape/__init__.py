"""Records the arithmetic that a program performs on a tape, and differentiates the tape.

In reading order:

- `sources` gives each expression and statement a number, its site.
- `rewrite` transforms the source so that it calls the `recorder`.
- `operations` adds each operation to the tape. It uses `calls` to identify the function, and
  `arrays` and `memory` to identify the operands.
- `graph` defines the tape, and `loops` detects training loops while it is being recorded.
- `derivatives` and `adjoints` compute the true gradient of every recorded value.
- `substitutes` replaces the library functions that would hide a training step.
- `runs` runs a program according to a plan, and returns its `recording`.
"""
