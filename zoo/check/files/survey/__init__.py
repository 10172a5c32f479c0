"""Finds everything in a program that should have been compared, without using the tape.

The tape is exact, so it knows nothing of a value that it cannot follow. The survey is coarse, and
assumes that such a value depends on whatever it may have come from.

- `watcher` runs the program, and tracks the `flows` of its values;
- `updates` uses those to decide which state is trained;
- `branches` finds the parts of a training loop that the judged step skipped;
- `unreached` finds the training that a failure kept from running;
- `coverage` lists all of these as unchecked.
"""
