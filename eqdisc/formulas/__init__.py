"""Formula trees: how they are built, read, evaluated, printed and saved. Every package may use them."""
