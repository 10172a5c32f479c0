"""Training loops that the check supplies for code that has none, or none that can be recorded.

These modules are rewritten and recorded along with the user's program, so `program.conventions`
loads them by name and nothing imports them directly. Two names matter to the judge: a value that
is assigned to `cost` is taken as the cost, and `x - 1.0 * gradient` is recognized as an update.
"""
