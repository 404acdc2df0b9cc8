"""Answers from the lake: SQL, named queries, one job, and the report. Nothing here writes."""
