"""Training the selector and calibrating the verdict on pairs with known motion."""
