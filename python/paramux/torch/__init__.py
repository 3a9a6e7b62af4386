"""PyTorch embedding modules whose rows live on paramux servers, and an exporter of whole models."""

from paramux.torch._export import export
from paramux.torch._group import connect
from paramux.torch._modules import Embedding, EmbeddingBag

__all__ = ["Embedding", "EmbeddingBag", "connect", "export"]
