backend: physx
