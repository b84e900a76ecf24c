# Two containers share a tensor by PyTorch's own CUDA IPC. They have one GPU, but each has its own
# user and its own PID namespace, and their image knows nothing of gdrd.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: preload-gpu
spec:
  spec:
    devices:
      requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: preload
spec:
  restartPolicy: Never
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  resourceClaims: [{name: gpu, resourceClaimTemplateName: preload-gpu}]
  initContainers:
    - name: tools
      image: gdrd
      command: [cp, -r, /opt/gdrd/bin, /opt/gdrd/lib, /tools]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: tools, mountPath: /tools}]
  # The containers of a pod are in one space. Two pods would also need one GDRD_KEY.
  containers:
    - name: producer
      image: pytorch/pytorch:2.11.0-cuda13.0-cudnn9-runtime
      command: [/opt/gdrd/bin/gdrctl, share, --, python3, -c]
      args:
        - |
          import os, pickle, time, torch
          from torch.multiprocessing.reductions import reduce_tensor
          tensor = torch.zeros(1 << 20, device="cuda")
          with open("/exchange/draft", "wb") as file:
              pickle.dump(reduce_tensor(tensor), file)
          os.rename("/exchange/draft", "/exchange/handle")
          while not os.path.exists("/exchange/done"):
              time.sleep(0.1)
          print("The consumer has written", tensor[0].item())
      resources: {claims: [{name: gpu}]}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts:
        - {name: gdrd, mountPath: /run/gdrd, readOnly: true}
        - {name: tools, mountPath: /opt/gdrd, readOnly: true}
        - {name: exchange, mountPath: /exchange}
    - name: consumer
      image: pytorch/pytorch:2.11.0-cuda13.0-cudnn9-runtime
      command: [/opt/gdrd/bin/gdrctl, share, --, python3, -c]
      args:
        - |
          import os, pickle, time, torch
          while not os.path.exists("/exchange/handle"):
              time.sleep(0.1)
          with open("/exchange/handle", "rb") as file:
              rebuild, arguments = pickle.load(file)
          rebuild(*arguments).fill_(42)
          torch.cuda.synchronize()
          open("/exchange/done", "w").close()
      resources: {claims: [{name: gpu}]}
      securityContext:
        {runAsUser: 1001, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts:
        - {name: gdrd, mountPath: /run/gdrd, readOnly: true}
        - {name: tools, mountPath: /opt/gdrd, readOnly: true}
        - {name: exchange, mountPath: /exchange}
  volumes:
    - {name: gdrd, persistentVolumeClaim: {claimName: gdrd-socket, readOnly: true}}
    - {name: tools, emptyDir: {}}
    - {name: exchange, emptyDir: {}}
