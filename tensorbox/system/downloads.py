"""Published model files, downloaded once into Hugging Face's cache."""

from pathlib import Path

from tensorbox.console import say
from tensorbox.errors import DownloadError


def hub_file(repository: str, revision: str, filename: str, megabytes: float) -> Path:
    """A file of a model on huggingface.co. `revision` is a commit, so everyone gets the same file.

    Raises:
        DownloadError: It names the file's address. The caller adds how to use a copy of it.
    """
    import huggingface_hub as hub

    cached = hub.try_to_load_from_cache(repository, filename, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    size = f"{megabytes:.0f} MB, " if megabytes >= 1 else ""
    say(f"Downloading {filename} of {repository} from huggingface.co ({size}only this once).")
    try:
        return Path(hub.hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # the client's errors have no common base, and vary by release
        url = hub.hf_hub_url(repository, filename, revision=revision)
        raise DownloadError(
            f"could not download {url} ({type(error).__name__}). Check the connection."
        ) from error
