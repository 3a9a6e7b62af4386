"""Training, prediction, and tables of rows on servers. See also paramux.sklearn and .torch."""

from paramux._client import Client, Table, unique
from paramux._library import Error, InputError, Unreachable, lib
from paramux._predictor import Predictor
from paramux._server import Server
from paramux._session import Ticket
from paramux._training import Model, train

__version__: str = lib.px_version().decode()

__all__ = [
    "Client",
    "Error",
    "InputError",
    "Model",
    "Predictor",
    "Server",
    "Table",
    "Ticket",
    "Unreachable",
    "train",
    "unique",
]
