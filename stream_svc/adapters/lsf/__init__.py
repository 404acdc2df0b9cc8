"""The accounting file of IBM Spectrum LSF, `lsb.acct`."""
