"""Records what a program computes, and differentiates the record.

- `sources` numbers the places in the source, and `rewrite` sends them through the `recorder`;
- `calls`, `arrays` and `memory` tell the recorder what an operation is and what it acts on;
- `graph` is the record, and `loops` spots training in it as it grows;
- `derivatives` and `adjoints` give the true gradient of every value;
- `runs` runs a program under a plan.
"""
