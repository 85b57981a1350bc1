"""Example and SequenceExample payloads. docs/architecture.md defines tape, survey, annex, hint, note and leaf.

A value "on the wire" is as the record itself holds it: int64, float32 or bytes.
"""
