def pytest_addoption(parser):
    parser.addoption(
        "--require-device",
        action="append",
        default=[],
        metavar="DRIVER",
        help="fail, instead of skipping, if this device is absent",
    )
    parser.addoption("--all-onnx-operators", action="store_true", help="in place of a sample of them")
