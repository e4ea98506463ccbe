"""The modes and the assertions of `xarrgpu.testing`."""
