"""The weights of an ML Program that can be compressed, and the ways to store one."""
