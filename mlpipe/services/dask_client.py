"""The connection to a Dask scheduler. Certificates for tls:// come from Dask's own configuration."""

from distributed import Client

from mlpipe.errors import ServiceError
from mlpipe.io.files import without_secrets
from mlpipe.services.named import check_reachable

HANDSHAKE_SECONDS = 20


def connect(address: str) -> Client:
    """A client that is not the process's default one, so a user's own Dask work stays where it was."""
    check_reachable("the Dask scheduler", address, "the scheduler's address", "tcp://HOST:8786")
    try:
        return Client(address, timeout=HANDSHAKE_SECONDS, set_as_default=False)
    except (OSError, TypeError, RuntimeError) as error:  # Dask raises the last two for missing TLS settings.
        raise ServiceError(
            f"the Dask scheduler at {without_secrets(address)} did not accept the connection "
            f"({type(error).__name__}). Check that this is the scheduler's port and not the dashboard's. Another "
            "account's `mlpipe up` must name you with --allow. If the scheduler uses "
            "TLS, write tls:// and set DASK_DISTRIBUTED__COMM__TLS__CA_FILE, DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT "
            "and DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY."
        ) from error
