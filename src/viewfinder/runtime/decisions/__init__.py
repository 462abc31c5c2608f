"""Functions from a conversation's state to the events to append. They do no I/O.

`EventLog.commit` calls a decision again after a conflict, so a decision has no side effects.
"""
