"""The processors that code is generated for. A module holds one."""
