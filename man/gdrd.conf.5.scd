gdrd.conf(5)

# NAME

gdrd.conf - configuration of gdrd

# SYNOPSIS

/etc/gdrd/gdrd.conf++
/etc/gdrd/gdrd.conf.d/\*.conf

# DESCRIPTION

Each line is _KEY_ = _VALUE_, and *#* starts a comment. No file needs to exist.
The files in gdrd.conf.d are read last, in natural order. The last value wins,
except that lists add up. An empty value brings back the default. Letter case,
spaces, dashes and underscores in a key make no difference.

*gdrd --check-config* tries the files, and *gdrctl reload* applies them. After a
mistake, the last good configuration stays in force.

# KEYS

Each is shown with its default, or with an example where it has none.

@BODY@

# SEE ALSO

*gdrd*(8), *gdrctl*(1), and docs/service.md in /usr/share/doc/gdrd
