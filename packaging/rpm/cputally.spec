# RHEL 9's own Python is 3.9, so this uses AppStream's. `make rpm` defines both of these.
# Not python_version, which RHEL defines for its own Python.
%{!?package_python: %global package_python 3.12}
%{!?package_release: %global package_release 1}

%global private_dir %{_prefix}/lib/cputally
%global units %{_prefix}/lib/systemd
%global cluster_state /var/lib/cputally-cluster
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
Version:        0.2.0
Release:        %{package_release}%{?dist}
Summary:        CPU accounting for the batch jobs on a compute node
# rpmbuild needs this tag. The project states no licence, which SPDX writes so.
License:        NOASSERTION
Source0:        %{name}-%{version}.tar.gz
# The wheels that the build and the agent need, so that the build needs no network.
Source1:        %{name}-%{version}-wheels.tar.gz

BuildRequires:  binutils
BuildRequires:  gcc
BuildRequires:  /usr/bin/python%{package_python}
BuildRequires:  pkgconfig(python-%{package_python})
Requires:       /usr/bin/python%{package_python}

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

%package cluster
Summary:        Job records and bills for a whole cluster, from cputally's agents
Requires:       cputally = %{version}-%{release}
Requires(post): /usr/sbin/useradd
Recommends:     munge
# Its libraries need each other, and nothing more than cputally does but these.
AutoReq:        no
Requires:       libstdc++.so.6()(64bit) libz.so.1()(64bit)

%description cluster
The service "cputally collect" gathers every node's records in PostgreSQL or
SQLite, and answers questions about jobs, usage and bills. This package has
its systemd unit and its libraries.

%package login
Summary:        The commands of cputally for a login node, with the agent turned off
BuildArch:      noarch
Requires:       cputally >= %{version}-%{release}
Recommends:     munge

%description login
With a server named in the config, "cputally job" and "cputally jobs" ask the
cluster service. This package keeps the agent from being enabled or started.

%prep
%setup -q -a 1

%build
/usr/bin/python%{package_python} -m venv build/venv
build/venv/bin/python -m pip wheel --quiet --no-index --find-links wheels --no-deps -w wheels .

%install
packaging/stage build/venv/bin/python wheels %{buildroot}
packaging/stage-extra build/venv/bin/python wheels %{buildroot} plot %{buildroot}
packaging/stage-extra build/venv/bin/python wheels %{buildroot} cluster %{buildroot}
install -m 644 packaging/systemd/cputally-collect.service packaging/systemd/cputally-digest.* \
    -t %{buildroot}%{units}/system
install -Dm 644 packaging/systemd/10-cputally-login.preset -t %{buildroot}%{units}/system-preset

%check
PYTHONPATH=%{buildroot}%{private_dir}/lib/python%{package_python}/site-packages \
    /usr/bin/python%{package_python} -BPS -c 'import cputally.cli.serve'
/usr/bin/python%{package_python} -BIS -c 'import site, sys; site.addsitedir(sys.argv[1])
import cputally.cluster.service, cputally.cluster.web.pages.job_chart' \
    %{buildroot}%{private_dir}/lib/python%{package_python}/site-packages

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

%post cluster
getent group cputally >/dev/null || groupadd --system cputally
getent passwd cputally >/dev/null ||
    useradd --system --gid cputally --home-dir %{cluster_state} --shell /sbin/nologin cputally
# Before the first start, since root's commands look here for the database.
[ -d %{cluster_state} ] || install -d -o cputally -g cputally -m 700 %{cluster_state}
if [ "$1" -eq 1 ]; then
    systemctl --no-reload preset cputally-collect.service >/dev/null 2>&1 || :
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%preun cluster
if [ "$1" -eq 0 ]; then
    systemctl disable --now cputally-collect.service cputally-digest.timer >/dev/null 2>&1 || :
fi

%postun cluster
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

# Only now are the old files of all three packages gone.
%posttrans cluster
if [ -d /run/systemd/system ]; then
    systemctl try-restart cputally-collect.service || :
fi

# Not at an upgrade, so that an agent that the admin has enabled since then stays on.
%post login
if [ "$1" -eq 1 ]; then
    systemctl --no-reload disable cputally.service >/dev/null 2>&1 || :
    systemctl stop cputally.service >/dev/null 2>&1 || :
fi

%files
%dir %{_sysconfdir}/cputally
%dir %{_sysconfdir}/cputally/config.d
%config(noreplace) %{_sysconfdir}/cputally/config.toml
%{_bindir}/cputally
%{private_dir}
%exclude %{private_dir}/extras
%exclude %{private_dir}/lib/python*/site-packages/cputally-*.pth
%{units}/system/cputally.service
%{_datadir}/cputally
%{_datadir}/bash-completion/completions/cputally
%doc %{_datadir}/doc/cputally

%files plot
%dir %{private_dir}/extras
%{private_dir}/extras/plot
%{private_dir}/lib/python*/site-packages/cputally-plot.pth

%files cluster
%{private_dir}/extras/cluster
%{private_dir}/lib/python*/site-packages/cputally-cluster.pth
%{units}/system/cputally-collect.service
%{units}/system/cputally-digest.service
%{units}/system/cputally-digest.timer

%files login
%{units}/system-preset/10-cputally-login.preset

%changelog
* Wed Dec 30 2026 Cputally maintainers <maintainers@users.noreply.cputally.example> - 0.2.0-1
- See CHANGELOG.md.

* Fri Dec 25 2026 Cputally maintainers <maintainers@users.noreply.cputally.example> - 0.1.0-1
- First package.
