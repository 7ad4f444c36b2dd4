"""Every modification of fairseq's behaviour: faster kernels and compatibility fixes."""
