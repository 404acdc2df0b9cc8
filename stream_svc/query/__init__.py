"""`query`, `job`, `report` and `open_lake`: answers from the lake. Nothing here writes."""
