project(
  'gdrd',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>=0.61',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'],
)

# Someone who runs pip has read no instructions, so each of these errors says what to install.
debian_command = '''apt-get install gcc libc6-dev pkg-config libevent-dev libexpat1-dev \
    libarchive-dev libibverbs-dev libjson-c-dev libmd-dev libsystemd-dev zlib1g-dev'''
fedora_command = '''dnf install gcc pkgconf-pkg-config libevent-devel expat-devel \
    libarchive-devel rdma-core-devel json-c-devel libmd-devel systemd-devel zlib-devel'''
missing_message = '''gdrd cannot be built without @0@.
On Debian or Ubuntu, run as root:
  @1@
On Fedora and its relatives:
  @2@'''

if not add_languages('c', native: false, required: false)
  error(missing_message.format('a C compiler', debian_command, fedora_command))
endif
cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  cc.get_supported_arguments(
    '-Wconversion', '-Wformat=2', '-Wmissing-prototypes', '-Wshadow', '-Wstrict-prototypes',
    '-Wundef', '-Wvla', '-Wwrite-strings', '-fstack-protector-strong',
    '-ffunction-sections', '-fdata-sections',
  ),
  language: 'c',
)
if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif
add_project_link_arguments('-Wl,--gc-sections', '-Wl,-z,relro,-z,now', language: 'c')

json_c = dependency('json-c', version: '>=0.15', include_type: 'system', required: false)
libevent = dependency('libevent_core', version: '>=2.1.8', include_type: 'system', required: false)
expat = dependency('expat', required: false)
libmd = dependency('libmd', required: false)
libarchive = dependency('libarchive', version: '>=3.3', include_type: 'system', required: false)
zlib = dependency('zlib', include_type: 'system', required: false)
libsystemd = dependency('libsystemd', required: false)
libibverbs = dependency('libibverbs', required: false)

missing_libraries = []
foreach name, library : {
  'json-c 0.15 or later': json_c,
  'libevent 2.1.8 or later': libevent,
  'expat': expat,
  'libmd': libmd,
  'libarchive 3.3 or later': libarchive,
  'zlib': zlib,
  'libsystemd': libsystemd,
  'libibverbs': libibverbs,
}
  if not library.found()
    missing_libraries += name
  endif
endforeach
if missing_libraries.length() > 0
  what = 'pkg-config and the development files of ' + ', '.join(missing_libraries)
  error(missing_message.format(what, debian_command, fedora_command))
endif

# The library and gdrctl link json-c in, because they must load in images that have only libc.
static_json_c = dependency('json-c', static: true, include_type: 'system')
# For the same reason, gdrctl has libarchive linked in where the system offers that. The other
# programs do too. The linker then takes only the code for tar, while the shared library would load
# a dozen others at each start.
static_libarchive = cc.find_library(
  'archive', static: true, dirs: libarchive.get_variable(pkgconfig: 'libdir'), required: false,
)
archive_needs = [libarchive]
if static_libarchive.found()
  archive_needs = [
    static_libarchive, libarchive.partial_dependency(compile_args: true, includes: true),
  ]
endif
# These two are loaded at run time, so the build takes only their headers.
systemd_headers = libsystemd.partial_dependency(compile_args: true, includes: true)
verbs_headers = libibverbs.partial_dependency(compile_args: true, includes: true)
threads = dependency('threads')
dl = cc.find_library('dl', required: false)

# The programs find the helpers by a relative path, so that an installation can be moved.
for_wheel = get_option('wheel')
if for_wheel
  # meson-python has no place for libexecdir, but pip puts the contents of datadir beside bin.
  helper_folder = get_option('datadir') / 'libexec' / 'gdrd'
  # The preload and NCCL's plugin go there too, because 'pip install --target' drops lib.
  library_folder = helper_folder
  folders_from_bin = ['../libexec/gdrd', '../libexec/gdrd']
else
  bin_folder = get_option('prefix') / get_option('bindir')
  helper_folder = get_option('prefix') / get_option('libexecdir') / 'gdrd'
  library_folder = get_option('prefix') / get_option('libdir')
  folders_from_bin = run_command(
    'realpath', '--canonicalize-missing', '--no-symlinks', '--relative-to', bin_folder,
    helper_folder, library_folder,
    check: true,
  ).stdout().strip().split('\n')
endif

config = configuration_data()
config.set_quoted('GDRD_VERSION', meson.project_version())
config.set_quoted('HELPER_FOLDER_FROM_BIN', folders_from_bin[0])
config.set_quoted('LIBRARY_FOLDER_FROM_BIN', folders_from_bin[1])
configure_file(output: 'config.h', configuration: config)
top = declare_dependency(include_directories: '.')

subdir('common')
subdir('proto')
subdir('daemon')
subdir('client')

# The programs are made here so that they lie side by side, which is how they find each other.
programs = [
  executable('gdrd', gdrd_sources, dependencies: server_dependency, install: true),
  executable(
    'gdrd-probe', probe_sources,
    dependencies: probe_needs,
    install: true, install_dir: helper_folder,
  ),
  executable(
    'gdrd-checker', checker_sources,
    dependencies: worker_needs,
    install: true, install_dir: helper_folder,
  ),
  executable(
    'gdrd-copier', copier_sources,
    dependencies: worker_needs,
    install: true, install_dir: helper_folder,
  ),
  executable(
    'gdrd-relay', relay_sources,
    dependencies: relay_needs,
    install: true, install_dir: helper_folder,
  ),
  executable(
    'gdrd-keeper', keeper_sources,
    dependencies: keeper_needs,
    install: true, install_dir: helper_folder,
  ),
  executable(
    'gdrd-fleet', fleet_sources,
    dependencies: fleet_needs,
    install: true, install_dir: helper_folder,
  ),
  executable('gdrctl', gdrctl_sources, dependencies: gdrctl_dependency, install: true),
]

# What follows belongs to a system's installation, and not in a Python environment.
if for_wheel
  subdir_done()
endif
subdir('systemd')
subdir('man')
subdir('docs')
subdir('packaging')
if get_option('tests')
  subdir('tests')
endif
