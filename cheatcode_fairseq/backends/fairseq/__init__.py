"""Loading, tokenisation, training and beam search with fairseq."""
