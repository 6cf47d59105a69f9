"""ITK transforms of any class, as chains of linear stages and lattices: inverted, sampled and applied to images."""
