# Untested: this has not been built or installed on an RPM distribution. docs/install.md has the steps.
Name:           gdrd
Version:        0.2.0
Release:        1%{?dist}
Summary:        GPUDirect RDMA detection and GPU memory broker
License:        Apache-2.0 AND MIT
# From git archive, and from packaging/bundle/build.
Source0:        gdrd-%{version}.tar.gz
Source1:        gdrd-%{version}-linux-%{_target_cpu}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  gcc >= 11
BuildRequires:  meson >= 0.61
BuildRequires:  pkgconfig(expat) >= 2.2
BuildRequires:  pkgconfig(json-c) >= 0.15
BuildRequires:  pkgconfig(libarchive) >= 3.3
BuildRequires:  pkgconfig(libevent_core) >= 2.1.8
BuildRequires:  pkgconfig(libibverbs)
BuildRequires:  pkgconfig(libmd)
BuildRequires:  pkgconfig(libsystemd)
BuildRequires:  pkgconfig(zlib)
BuildRequires:  rdma-core-devel >= 34
BuildRequires:  scdoc
# For FDPOLL= in the file descriptor store.
Requires:       systemd >= 246
Recommends:     libibverbs

# The portable copies serve containers, and are no library of this system.
%global __provides_exclude_from ^%{_prefix}/lib/gdrd/portable/
%global __requires_exclude_from ^%{_prefix}/lib/gdrd/portable/
%global _missing_build_ids_terminate_build 0
%global units gdrd.socket gdrd-admin.socket gdrd.service

%description
gdrd tells whether each NIC can reach each GPU's memory and why not, chooses
the NICs that each GPU should use, and passes GPU memory between containers.

%package -n libgdrclient
Summary:        Library for sharing GPU memory through gdrd

%description -n libgdrclient
With libgdrclient a program publishes and imports GPU and host memory by name.

%package -n libgdrclient-devel
Summary:        Development files for libgdrclient
Requires:       libgdrclient%{?_isa} = %{version}-%{release}

%description -n libgdrclient-devel
The header, the pkg-config file and the man page of libgdrclient.

%prep
%setup -q -a 1

%build
%set_build_flags
meson setup build --buildtype=plain --prefix=%{_prefix} --libdir=%{_lib} \
    --sysconfdir=%{_sysconfdir} -Dtests=false -Dman=enabled \
    -Dbundle="$PWD/gdrd-%{version}-linux-%{_target_cpu}"
meson compile -C build

%install
meson install -C build --destdir %{buildroot}
install -D -m 644 systemd/gdrd.conf %{buildroot}%{_sysconfdir}/gdrd/gdrd.conf
mkdir %{buildroot}%{_sysconfdir}/gdrd/gdrd.conf.d

# Not systemd's macros, which would leave the service off, and restart its sockets on an upgrade.
%post
systemd-sysusers gdrd.conf
systemd-tmpfiles --create gdrd.conf || :
[ "$1" -gt 1 ] || systemctl enable %{units} || :
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" -gt 1 ]; then systemctl try-restart gdrd.service; else systemctl start %{units}; fi || :
fi

%preun
if [ "$1" -eq 0 ]; then
    systemctl disable --now %{units} gdrd-probe.socket || :
    rm -rf /run/gdrd /run/gdrd-admin /run/gdrd-probe /var/lib/gdrd
fi

%files
%license LICENSE gdrd-%{version}-linux-%{_target_cpu}/share/doc/gdrd/licenses/libjson-c5
%license gdrd-%{version}-linux-%{_target_cpu}/share/doc/gdrd/licenses/libarchive13
%dir %{_sysconfdir}/gdrd
%dir %{_sysconfdir}/gdrd/gdrd.conf.d
%config(noreplace) %{_sysconfdir}/gdrd/gdrd.conf
%config(noreplace) %{_sysconfdir}/cdi/gdrd.json
%{_bindir}/gdrd
%{_bindir}/gdrctl
%{_libdir}/libgdrshare.so
%{_libdir}/libnccl-net-gdrd.so
%{_prefix}/libexec/gdrd
%{_prefix}/lib/gdrd
%{_prefix}/lib/systemd/system/gdrd*
%{_prefix}/lib/sysusers.d/gdrd.conf
%{_prefix}/lib/tmpfiles.d/gdrd.conf
%{_datadir}/bash-completion/completions/gdrctl
%{_datadir}/doc/gdrd
%{_datadir}/gdrd
%{_mandir}/man[158]/gdr*

%files -n libgdrclient
%license LICENSE
%{_libdir}/libgdrclient.so.*

%files -n libgdrclient-devel
%{_includedir}/gdrclient.h
%{_libdir}/libgdrclient.so
%{_libdir}/pkgconfig/gdrclient.pc
%{_mandir}/man3/*gdrclient*
