"""Ordinary files, such as pictures, into rows and out of them."""
