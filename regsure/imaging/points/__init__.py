"""Points that were placed on images: their lists, their files, and which goes with which."""
