"""The outputs of the systems that this one replaces. A profile that is off is never built."""
