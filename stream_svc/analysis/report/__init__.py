"""The report: findings from the named queries, as one page of HTML."""
