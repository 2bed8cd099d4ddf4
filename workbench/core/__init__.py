"""From a source to a running function: register, trace, decompose, lower and compile."""
