# RHEL 9's own Python is 3.9, so this uses AppStream's. `make rpm` defines both of these.
%{!?python_version: %global python_version 3.12}
%{!?package_release: %global package_release 1}

%global private_dir %{_prefix}/lib/cputally
# The bundled libraries are private, and packaging/stage has stripped and compiled what it should.
%global __provides_exclude_from ^%{private_dir}/.*$
%global __requires_exclude ^(python.*dist|python\\\\(abi\\\\)|%{private_dir}/)
# A hook runs under its scheduler's interpreter, which the package does not need.
%global __requires_exclude_from ^%{_datadir}/.*$
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w7.zstdio

Name:           cputally
Version:        0.1.0
Release:        %{package_release}%{?dist}
Summary:        CPU accounting for the batch jobs on a compute node
# rpmbuild needs this tag. The project states no licence, which SPDX writes so.
License:        NOASSERTION
Source0:        %{name}-%{version}.tar.gz
# The wheels that the build and the agent need, so that the build needs no network.
Source1:        %{name}-%{version}-wheels.tar.gz

BuildRequires:  binutils
BuildRequires:  gcc
BuildRequires:  /usr/bin/python%{python_version}
BuildRequires:  pkgconfig(python-%{python_version})
Requires:       /usr/bin/python%{python_version}

%description
cputally finds each batch job's cgroup, samples its CPU counters, serves them
to Prometheus and keeps one final record for each job. It can also hold jobs
to the CPUs that they asked for. Its Python libraries are bundled.

%package plot
Summary:        Plots of a job's CPU and memory, for cputally
Requires:       cputally = %{version}-%{release}
# Its libraries need each other, and nothing more than cputally does but these.
AutoReq:        no
Requires:       libstdc++.so.6()(64bit) libz.so.1()(64bit)

%description plot
The libraries that "cputally profile --plot" needs.

%prep
%setup -q -a 1

%build
/usr/bin/python%{python_version} -m venv build/venv
build/venv/bin/python -m pip wheel --quiet --no-index --find-links wheels --no-deps -w wheels .

%install
packaging/stage build/venv/bin/python wheels %{buildroot}
packaging/stage-extra build/venv/bin/python wheels %{buildroot} plot %{buildroot}

%check
PYTHONPATH=%{buildroot}%{private_dir}/lib/python%{python_version}/site-packages \
    /usr/bin/python%{python_version} -BPS -c 'import cputally.cli.serve'

# Written out, and not as systemd's macros, so that a host without them builds the same package.
%post
if [ "$1" -eq 1 ]; then
    systemctl --no-reload preset cputally.service >/dev/null 2>&1 || :
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%preun
if [ "$1" -eq 0 ]; then
    systemctl disable --now cputally.service >/dev/null 2>&1 || :
    cputally unthrottle >/dev/null || :
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    [ "$1" -eq 0 ] || systemctl try-restart cputally.service || :
fi

%files
%dir %{_sysconfdir}/cputally
%dir %{_sysconfdir}/cputally/config.d
%config(noreplace) %{_sysconfdir}/cputally/config.toml
%{_bindir}/cputally
%{private_dir}
%exclude %{private_dir}/extras
%exclude %{private_dir}/lib/python*/site-packages/cputally-*.pth
%{_prefix}/lib/systemd/system/cputally.service
%{_datadir}/cputally
%{_datadir}/bash-completion/completions/cputally
%doc %{_datadir}/doc/cputally

%files plot
%dir %{private_dir}/extras
%{private_dir}/extras/plot
%{private_dir}/lib/python*/site-packages/cputally-plot.pth

%changelog
* Fri Dec 25 2026 Cputally maintainers <maintainers@users.noreply.cputally.example> - 0.1.0-1
- First package.
