"""How far what a program computes is from its float model, and which layer is to blame."""
