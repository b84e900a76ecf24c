/* Symbolic errno names. Snapshots store names, because numbers differ between architectures. */
#pragma once

/* "EIO" for an errno that has no name here. */
const char *errno_name(int number);
/* 0 if the name is not known. */
int errno_from_name(const char *name);
