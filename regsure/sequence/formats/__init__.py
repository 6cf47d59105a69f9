"""The file formats of sequences. Each reader gives a Movie that can write an aligned one the same way."""
