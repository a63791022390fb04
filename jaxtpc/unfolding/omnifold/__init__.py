"""OmniFold (arXiv:1911.09107): its two steps, and the classifiers that take them."""
