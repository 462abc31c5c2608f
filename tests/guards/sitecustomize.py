"""Installs the network guard in a test's Python subprocesses, which find this on PYTHONPATH."""

import os

from network_guard import LOG_PATH_VARIABLE, install_network_guard

if LOG_PATH_VARIABLE in os.environ:
    install_network_guard(os.environ[LOG_PATH_VARIABLE])
