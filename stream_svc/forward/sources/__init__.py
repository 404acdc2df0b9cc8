"""The live sources that `forward` can follow."""
