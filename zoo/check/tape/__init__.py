"""Records what a program computes, and differentiates the record.

- `sources` numbers the places in the source, and `rewrite` sends them through the `recorder`;
- `operations` notes each on the tape, with `calls`, `arrays` and `memory` to say what it is and
  what it acts on;
- `graph` is the record, and `loops` spots training in it as it grows;
- `derivatives` and `adjoints` give the true gradient of every value;
- `runs` runs a program under one of the `plans`.
"""
