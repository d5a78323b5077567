-- The entry points. A site with its own filter loads this file at the end of that one, with
-- dofile. Its functions then run first, so that ours see the request as the site left it.

local site_submit, site_modify = slurm_job_submit, slurm_job_modify
local rules = cluster.npu and { npu, tpu } or { tpu }

local function refuse(reason)
  slurm.log_user("slurmhelper: %s", reason)
  return slurm.ERROR
end

function slurm_job_submit(job, part_list, uid)
  local verdict = site_submit and site_submit(job, part_list, uid) or slurm.SUCCESS
  if verdict ~= slurm.SUCCESS then
    return verdict
  end
  for _, rule in ipairs(rules) do
    local reason = rule.submit(job, part_list, uid)
    if reason then
      return refuse(reason)
    end
  end
  return slurm.SUCCESS
end

function slurm_job_modify(job, record, part_list, uid)
  local verdict = site_modify and site_modify(job, record, part_list, uid) or slurm.SUCCESS
  if verdict ~= slurm.SUCCESS then
    return verdict
  end
  for _, rule in ipairs(rules) do
    local reason = rule.modify(job, record, uid)
    if reason then
      return refuse(reason)
    end
  end
  return slurm.SUCCESS
end
