"""The exception for invalid input, and I/O errors that libraries raise under their own exception types."""

import re

# safetensors and tokenizers quote Rust's `os error N`; torch.save raises RuntimeError from its zip writer.
_NATIVE_IO_ERROR = re.compile(
    r"os error \d+|Error while serializing|No space left on device"
    r"|PytorchStreamWriter|inline_container|unexpected pos|iostream error|File .* cannot be opened"
)


class InputError(ValueError):
    """The user's input is invalid. The message is one line, with the cause and its location."""


def is_io_error(error: BaseException) -> bool:
    return isinstance(error, OSError) or bool(_NATIVE_IO_ERROR.search(str(error)))
