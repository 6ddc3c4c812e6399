"""Small lists of nodes, as each scheduler prints them."""

PBS = """n1
     Mom = n1.example.org
     state = free
     resources_available.host = n1
     resources_available.mem = 64gb
     resources_available.ncpus = 16
     resources_assigned.mem = 0kb
     resources_assigned.ncpus = 0
"""
TORQUE = """n1
     state = free
     np = 8
     properties = bigmem
     status = physmem=67108864kb,ncpus=8

n2
     state = free
     np = 8
     properties = fast
     status = physmem=16777216kb,ncpus=8
"""
SCONTROL = """NodeName=n1 Arch=x86_64 CoresPerSocket=8
   CPUAlloc=4 CPUEfctv=16 CPUTot=16 CPULoad=4.00
   AvailableFeatures=intel
   Gres=(null)
   OS=Linux 6.1.0 #1 SMP
   RealMemory=64000 AllocMem=8000 FreeMem=50000 Sockets=2 Boards=1
   State=MIXED ThreadsPerCore=1
   Partitions=batch
   Comment=was State=DOWN

NodeName=g1 Arch=x86_64 CoresPerSocket=16
   CPUAlloc=2 CPUEfctv=32 CPUTot=32 CPULoad=1.00
   AvailableFeatures=amd,ib
   Gres=gpu:a100:4(S:0-1)
   RealMemory=256000 AllocMem=0 FreeMem=50000 Sockets=2 Boards=1
   State=MIXED ThreadsPerCore=1
   Partitions=gpu,long
   CfgTRES=cpu=32,mem=250G,billing=32,gres/gpu=4
   AllocTRES=cpu=2,gres/gpu=1
"""
