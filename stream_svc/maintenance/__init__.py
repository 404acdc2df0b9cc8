"""`verify` and `compact`: checking and tidying the lake."""
