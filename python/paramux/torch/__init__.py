"""PyTorch embedding modules whose rows live on paramux servers."""

from paramux.torch._group import connect
from paramux.torch._modules import Embedding, EmbeddingBag

__all__ = ["Embedding", "EmbeddingBag", "connect"]
