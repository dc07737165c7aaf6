"""Flavour taggers: the rest of the event in, qr out."""

import lazy_loader

# The names are listed in __init__.pyi, and loaded when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
