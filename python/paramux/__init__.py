"""Tables of rows on paramux servers, and prediction with its models. See also paramux.torch."""

from paramux._client import Client, Table, unique
from paramux._library import Error, InputError, Unreachable, lib
from paramux._predictor import Predictor
from paramux._server import Server
from paramux._session import Ticket

__version__: str = lib.px_version().decode()

__all__ = [
    "Client",
    "Error",
    "InputError",
    "Predictor",
    "Server",
    "Table",
    "Ticket",
    "Unreachable",
    "unique",
]
