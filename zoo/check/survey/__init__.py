"""Finds everything in a program that should have been compared, without using the tape.

The tape is exact, so it knows nothing of a value that it cannot follow. The survey is coarse, and
assumes that such a value depends on whatever it may have come from.

- `watcher` runs the program, and gives each value one of the `flows`, by `propagation`;
- `updates` tells from those which state it trains;
- `branches` finds the parts of a training loop that the judged step skipped;
- `derivatives` finds the hand-written derivatives that it gives to a library;
- `unreached` finds the training that a failure kept from running.
"""
