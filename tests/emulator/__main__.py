"""Builds both emulators, and prints the folder to put on `LD_LIBRARY_PATH`."""

from tests import emulator

print(emulator.folder_with_both())
